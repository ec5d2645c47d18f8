"""restless.py MODE SECONDS: changes its stack about every microsecond, between two families of functions.

Family a ends in zlib's adler32 and the built-in sum, and family b in crc32 and max. Both pass through one shared function.
MODE is calls, callbacks, generators, threads or coroutines. In the last two, each thread or coroutine runs one family.
"""
import asyncio
import functools
import sys
import threading
import time
import zlib

DATA, NUMBERS = bytes(200), list(range(10))


def shared(then):
    return then()


def a1():
    return a2()


def a2():
    return shared(a3)


def a3():
    return zlib.adler32(DATA) + sum(NUMBERS)


def b1():
    return b2()


def b2():
    return shared(b3)


def b3():
    return zlib.crc32(DATA) + max(NUMBERS)


def calls(end):
    while time.monotonic() < end:
        for _ in range(100):
            a1()
            b1()


def callbacks(end):
    """Calls through C, so that each call has an evaluation loop of its own, and both families have it in the same place."""
    a, b = functools.partial(a1), functools.partial(b1)
    while time.monotonic() < end:
        for _ in range(100):
            a()
            b()


def a0_generator():
    while True:
        yield a1()


def b0_generator():
    while True:
        yield b1()


def generators(end):
    for _ in zip(a0_generator(), b0_generator()):
        if time.monotonic() > end:
            break


def a0_thread(end):
    while time.monotonic() < end:
        a1()


def b0_thread(end):
    while time.monotonic() < end:
        b1()


def threads(end):
    sys.setswitchinterval(0.0005)
    for target in (a0_thread, b0_thread) * 2:
        threading.Thread(target=target, args=[end]).start()


async def a0_coroutine(end):
    while time.monotonic() < end:
        for _ in range(5):
            a1()
        await asyncio.sleep(0)


async def b0_coroutine(end):
    while time.monotonic() < end:
        for _ in range(5):
            b1()
        await asyncio.sleep(0)


def coroutines(end):
    async def both():
        await asyncio.gather(a0_coroutine(end), b0_coroutine(end))

    asyncio.run(both())


globals()[sys.argv[1]](time.monotonic() + float(sys.argv[2]))
