"""Parks threads in many kinds of stack. Each prints its stack as Python sees it, and then waits for input that never comes."""
import asyncio
import json
import os
import sys
import threading


def wait():
    frames, frame = [], sys._getframe()
    while frame:
        code = frame.f_code
        frames.append({"Function": getattr(code, "co_qualname", code.co_name), "File": code.co_filename,
                       "Line": frame.f_lineno, "StartLine": code.co_firstlineno})
        frame = frame.f_back
    frames[0]["Line"] = sys._getframe().f_lineno + 3
    report = {"Case": threading.current_thread().name, "TID": int(os.readlink("/proc/thread-self").split("/")[2]), "Frames": frames}
    os.write(1, json.dumps(report).encode() + b"\n")
    os.read(0, 1)


def through_c():
    sorted([1], key=lambda _: list(map(lambda _: wait(), [1])))


def generators():
    def inner():
        yield wait()

    def outer():
        yield from inner()

    for _ in outer():
        pass


def thrown():
    def inner():
        try:
            yield
        except KeyError:
            wait()

    def outer():
        yield from inner()

    generator = outer()
    next(generator)
    generator.throw(KeyError)


def coroutines():
    async def idle():
        await asyncio.sleep(1000)

    async def inner():
        await asyncio.sleep(0)
        wait()

    async def outer():
        task = asyncio.ensure_future(idle())
        await inner()
        await task

    asyncio.run(outer())


class Special:
    def __init__(self, last):
        self.last = last
        self.value

    @property
    def value(self):
        return self[0]

    def __getitem__(self, _):
        for _ in self.items(*[1], **{}):
            pass

    def items(self, _):
        yield self.last and wait()


def specialized():
    for i in range(1000):
        Special(i == 999)


def names():
    source = "def größe():\n 関数()\ndef 関数():\n 𠀀()\ndef 𠀀():" + "\n" * 1000 + " wait()\ngröße()"
    exec(compile(source, "/srv/é/🐍.py", "exec"), {"wait": wait})


def recursion(depth=150):
    return recursion(depth - 1) if depth else wait()


def traced():
    def tracer(*_):
        return tracer

    def leaf():
        wait()

    sys.settrace(tracer)
    leaf()


def subinterpreter():
    import _testcapi
    _testcapi.run_in_subinterp("import os\ndef elsewhere():\n os.write(1, b'{}\\n'); os.read(0, 1)\nelsewhere()")


def forked():
    if os.fork() == 0:
        wait()
        os._exit(0)
    os.wait()


def moves_on():
    def before():
        wait()

    def after():
        through_c()

    before()
    after()


def leaves_c():
    through_c()
    wait()


def replaced():
    """Runs new code objects, which tend to take the addresses of the last."""
    for i in range(20):
        exec(compile(f"def step{i:02}():\n wait()\nstep{i:02}()", f"file{i:02}", "exec"), space := {"wait": wait})
        space.clear()


if sys.version_info < (3, 10):
    # 3.9 does not link a generator that passes an exception on to its caller, and may trace in its loop's cold part.
    thrown = traced = generators

if __name__ == "__main__":
    for case in sys.argv[2:]:
        threading.Thread(target=globals()[case], name=case, daemon=True).start()
    globals()[sys.argv[1]]()
