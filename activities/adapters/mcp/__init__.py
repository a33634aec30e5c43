"""MCP servers, over streamable HTTP or stdio."""
