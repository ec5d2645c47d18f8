// Reload ROUNDS: loads and unloads two classes of one shape in turn, so that each takes the other's addresses.
package com.acme;

import java.nio.charset.StandardCharsets;
import java.util.function.LongUnaryOperator;

public class Reload {
    public static class Ping implements LongUnaryOperator {
        public long applyAsLong(long x) {
            for (long i = 0; i < 50000; i++) x = (x * 31 + i) % 65521;
            return x;
        }
    }

    static class Loader extends ClassLoader {
        Class<?> define(byte[] code) {
            return defineClass(null, code, 0, code.length);
        }
    }

    static volatile long sink;

    static void run(String name) throws Exception {
        byte[] code = Reload.class.getResourceAsStream("Reload$Ping.class").readAllBytes();
        code = new String(code, StandardCharsets.ISO_8859_1).replace("Ping", name).getBytes(StandardCharsets.ISO_8859_1);
        var task = (LongUnaryOperator) new Loader().define(code).getConstructor().newInstance();
        for (int i = 0; i < 200; i++) sink = task.applyAsLong(sink);
    }

    static void tick() throws Exception {
        run("Tick");
    }

    static void tock() throws Exception {
        run("Tock");
    }

    public static void main(String[] args) throws Exception {
        for (int rounds = Integer.parseInt(args[0]); rounds > 0; rounds--) {
            tick();
            System.gc();
            tock();
            System.gc();
        }
    }
}
