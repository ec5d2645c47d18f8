# shellcheck shell=bash disable=SC2154 # run sets work, bin, program, arch and compiler.
# The ways to build $program for $arch with $compiler, in the current folder.

declare -A triples=([armhf]=arm-linux-gnueabihf [arm64]=aarch64-linux-gnu)
declare -A emulators=([armhf]=qemu-arm [arm64]=qemu-aarch64)
declare -A formats=([gcc]=gcov2 [clang]=llvm)

# compile OUTPUT FLAG... always links to one name, since GCC names its counters' files after that.
compile() {
  local command=("${triples[$arch]}-gcc" -g1)
  [ "$compiler" = gcc ] || command=(clang-19 "--target=${triples[$arch]}" -gline-tables-only -fdebug-info-for-profiling)
  "${command[@]}" -O2 -w -Wl,--build-id -I "$work/$program" -o app "$work/$program"/*.c "${@:2}"
  mv app "$1"
}

compile_with_profile() {
  case $compiler in
    gcc) compile "$1" "-fauto-profile=$1.afdo" -fprofile-partial-training -fvect-cost-model=very-cheap ;;
    clang) compile "$1" "-fprofile-sample-use=$1.afdo" -fsample-profile-use-profi ;;
  esac
}

emulate() { env -i "$(command -v "${emulators[$arch]}")" -L "/usr/${triples[$arch]}" "$@"; }

instrument() {
  local runtime=()
  [ "$compiler" = gcc ] || runtime=(-resource-dir "$work/root-$arch/usr/lib/llvm-19/lib/clang/19" -isystem "$(clang-19 -print-resource-dir)/include")
  compile counting -fprofile-generate "${runtime[@]}"
  emulate ./counting "$work/train.txt" 1 >/dev/null
  [ "$compiler" = gcc ] || llvm-profdata-19 merge -o default.profdata ./*.profraw
  compile instrumented -fprofile-use
}

build() {
  case $1 in
    plain) compile plain ;;
    instrumented) instrument ;;
    control)
      "$bin/fleetprof" afdo create --empty --format "${formats[$compiler]}" -o control.afdo
      compile_with_profile control
      ;;
    sampled)
      "$bin/fleetprof" afdo create perf.data --binary plain --format "${formats[$compiler]}" -o sampled.afdo 2>sampled.log
      compile_with_profile sampled
      ;;
  esac
}

# count BUILD leaves its instructions in BUILD.count, if it printed what the plain build did.
count() {
  emulate -plugin "$work/count.so" "./$1" "$work/test.txt" 1 >"$1.out" 2>"$1.counting"
  cmp plain.out "$1.out"
  mv "$1.counting" "$1.count"
}
