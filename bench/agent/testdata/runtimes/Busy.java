import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import javax.tools.JavaFileObject;
import javax.tools.SimpleJavaFileObject;
import javax.tools.ToolProvider;
import com.sun.source.util.JavacTask;

/** Runs the Java compiler on this file without end: deep and varied stacks, as a service has. */
public class Busy {
  public static void main(String[] arguments) throws Exception {
    String text = Files.readString(Path.of(System.getProperty("jdk.launcher.sourcefile")));
    JavaFileObject source = new SimpleJavaFileObject(URI.create("string:///Busy.java"), JavaFileObject.Kind.SOURCE) {
      @Override
      public CharSequence getCharContent(boolean ignoreErrors) {
        return text;
      }
    };
    var compiler = ToolProvider.getSystemJavaCompiler();
    var files = compiler.getStandardFileManager(null, null, null);
    while (true) {
      ((JavacTask) compiler.getTask(null, files, null, List.of("-proc:none"), null, List.of(source))).analyze();
    }
  }
}
