"""Prints the syntax tree of standard input as JSON, for a sassdiff that runs on an older Python."""

import ast
import json
import sys


def encode_value(value: object) -> object:
    return {"node": type(value).__name__, **vars(value)} if isinstance(value, ast.AST) else repr(value)


if __name__ == "__main__":
    json.dump(ast.parse(sys.stdin.buffer.read()), sys.stdout, default=encode_value)
