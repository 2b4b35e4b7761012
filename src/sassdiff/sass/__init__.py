"""Models the SASS instruction set: operands, opcodes, encoding, register effects, control flow and dataflow."""
