"""The authorization server that MCP hosts expect, in front of one app at any OAuth or OpenID provider."""
