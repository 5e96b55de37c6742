"""Reading manifests from files, and what an API server does to a new object: defaults and validation."""
