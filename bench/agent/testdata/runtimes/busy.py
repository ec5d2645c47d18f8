"""Runs the standard library's Python code without end: deep and varied stacks, as a service has."""

import argparse
import ast
import difflib
import inspect
import pprint

source = inspect.getsource(argparse)
while True:
    tree = ast.parse(source)
    text = ast.unparse(tree)
    list(difflib.unified_diff(source.splitlines()[:600], text.splitlines()[:600]))
    pprint.pformat([vars(node) for node in ast.walk(tree)][:2000])
