"""A run put together: settings, its server and client, the engines, and studies."""
