"""The Flower app: settings, the plan, the server and the handlers."""
