"""Other hosts' config files: reading them, and adding a server to one."""
