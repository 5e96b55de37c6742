"""HTTP clients and servers, with deadlines and size limits."""
