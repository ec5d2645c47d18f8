// Mixed LIBRARY ROUNDS: Java calls C, which calls Java. A test finds each line by the comment at its end.
package com.acme;

import java.util.function.LongSupplier;

public class Mixed {
    static volatile long sink;

    static native long across();

    static long spin(long x) {
        for (long i = 0; i < 50000; i++) x = (x * 31 + i) % 65521; // spin
        return x;
    }

    static long small() {
        return spin(sink) + 1; // small
    }

    static long back() {
        return small() + 1; // back
    }

    public static void main(String[] args) {
        System.load(args[0]);
        LongSupplier task = () -> across(); // lambda$main$0
        for (int rounds = Integer.parseInt(args[1]); rounds > 0; rounds--) {
            sink = task.getAsLong(); // main
        }
    }
}
