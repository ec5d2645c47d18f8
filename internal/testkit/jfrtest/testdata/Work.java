package com.acme;

import java.util.concurrent.locks.LockSupport;
import java.util.function.LongUnaryOperator;
import java.util.zip.Deflater;

/** Computes, allocates, contends, parks and calls native code, for the milliseconds in its argument. */
public class Work {
    static final Object LOCK = new Object();
    static volatile Object kept;

    static long mix(long x) {
        return x * 6364136223846793005L % 1000000007L + 1;
    }

    static long parse(LongUnaryOperator step) {
        long x = 1;
        for (int i = 0; i < 200_000; i++) {
            x = step.applyAsLong(x);
        }
        return x;
    }

    static void compress() {
        Deflater deflater = new Deflater();
        deflater.setInput(new byte[1 << 18]);
        deflater.finish();
        deflater.deflate(new byte[1 << 18]);
        deflater.end();
    }

    static void hold(long until) {
        while (System.nanoTime() < until) {
            synchronized (LOCK) {
                LockSupport.parkNanos(30_000_000);
            }
            LockSupport.parkNanos(1_000_000);
        }
    }

    public static void main(String[] args) {
        long until = System.nanoTime() + Long.parseLong(args[0]) * 1_000_000;
        new Thread(() -> hold(until)).start();
        new Thread(() -> hold(until)).start();
        while (System.nanoTime() < until) {
            kept = parse(x -> mix(x));
            kept = new byte[1 << 20];
            compress();
        }
    }
}
