"""Work for Python: five seconds of CPU in JSON, patterns, zlib, sorting and recursion."""
import json
import re
import time
import zlib

users = [
    {"id": i, "name": "user%d" % i, "tags": ["a", "b", str(i)], "geo": {"x": i * 0.5, "y": [i, {"z": i}]}}
    for i in range(2000)
]
pattern = re.compile(r'"(\w+)": "([a-z]+)(\d+)"')


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


while time.process_time() < 5:
    text = json.dumps(users)
    parsed = json.loads(text)
    pattern.findall(text)
    zlib.decompress(zlib.compress(text.encode()))
    sorted(parsed, key=lambda user: sum(ord(letter) for letter in user["name"]))
    fib(22)
    json.dumps(users[:300], indent=1)
