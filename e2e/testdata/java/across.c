#include <jni.h>

JNIEXPORT jlong JNICALL Java_com_acme_Mixed_across(JNIEnv *env, jclass mixed) {
  return (*env)->CallStaticLongMethod(env, mixed, (*env)->GetStaticMethodID(env, mixed, "back", "()J")) + 1;
}
