"""The executable, which is a compiled network as data, and the session that runs one."""
