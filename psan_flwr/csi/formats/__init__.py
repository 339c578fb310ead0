"""One decoder for each radio. A file and a live stream go through the same one."""
