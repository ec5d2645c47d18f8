// Churn SECONDS: short calls of every kind, so that samples fall in prologues, stubs, adapters and the virtual machine.
import java.lang.reflect.Method;
import java.math.BigInteger;
import java.security.MessageDigest;
import java.util.*;
import java.util.function.LongUnaryOperator;
import java.util.regex.Pattern;
import java.util.stream.*;

public class Churn {
    static final LongUnaryOperator[] STEPS = {x -> x + 1, x -> x * 3, x -> x ^ 5, x -> x >> 1, Long::reverse};
    static final Pattern PAIR = Pattern.compile("(\\d+)=([a-z]+|\\d)");
    static volatile long sink;

    public static long fibonacci(long n) {
        return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
    }

    static void round(Method reflected) throws Exception {
        long x = 0;
        for (int i = 0; i < 3000; i++) x = STEPS[i % STEPS.length].applyAsLong(x);
        Map<Integer, String> texts = IntStream.range(0, 200).boxed()
            .collect(Collectors.groupingBy(i -> i % 17, TreeMap::new, Collectors.mapping(i -> "n" + i, Collectors.joining())));
        x += PAIR.matcher(texts.toString()).results().count() + String.format("%d %s", x, texts).hashCode();
        x += MessageDigest.getInstance("SHA-256").digest(texts.toString().getBytes())[0];
        x += BigInteger.valueOf(x | 3).pow(40).bitCount() + (long) reflected.invoke(null, 18L);
        for (int i = 0; i < 100; i++) x += System.nanoTime() + (long) Math.pow(i, 1.5) + new Object().hashCode();
        try {
            x += Long.parseLong("x");
        } catch (NumberFormatException expected) {
            sink = x;
        }
    }

    public static void main(String[] args) throws Exception {
        Method reflected = Churn.class.getMethod("fibonacci", long.class);
        for (long end = System.nanoTime() + (long) (Double.parseDouble(args[0]) * 1e9); System.nanoTime() < end; ) round(reflected);
    }
}
