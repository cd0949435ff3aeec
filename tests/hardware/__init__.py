"""What only a real GPU can tell, and the bundle that carries it there. docs/hardware.md describes both."""
