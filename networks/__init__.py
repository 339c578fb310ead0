"""Networks of your own. This folder travels to every node with the Flower app."""
