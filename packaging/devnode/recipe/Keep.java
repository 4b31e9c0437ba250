// Keep holds as many MiB as its argument says, and prints that number and the heap's limit in MiB.
public class Keep {
    public static void main(String[] arguments) {
        byte[][] kept = new byte[Integer.parseInt(arguments[0]) * 4][];
        for (int i = 0; i < kept.length; i++) {
            kept[i] = new byte[256 << 10];
        }
        System.out.println(kept.length / 4);
        System.out.println(Runtime.getRuntime().maxMemory() >> 20);
    }
}
