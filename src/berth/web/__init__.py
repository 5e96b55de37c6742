"""`berth serve`: the operation API, a JSON API, MCP and the dashboard."""
