"""Choosing the plugins: the built-in profiles, a KubeSchedulerConfiguration, and users' own plugins."""
