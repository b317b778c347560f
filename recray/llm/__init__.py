"""The engine protocol, its engines and the reply store."""
