"""The MCP server: tools that each make one call to the REST API, with the agent's own key."""
