# The builds of the workload with a known call graph. Source it in the work folder, with $repository set.
# shellcheck shell=bash disable=SC2034,SC2154
workload=$repository/bench/workloads/orders
all_cases=(armv7-thumb-gcc armv7-arm-nopie armv7-thumb-clang armv7-compat arm64-gcc arm64-pac arm64-fp x86-64-gcc x86-64-fp)

# guest_of CASE prints the guest whose kernel runs the case, or nothing for one that runs on this machine.
guest_of() {
  case $1 in
    armv7-compat | arm64-*) echo arm64 ;;
    armv7-*) echo armhf ;;
  esac
}

# build_case CASE makes the folder CASE anew, with the programs in orders/ (stripped) and unstripped/, and their debug files in debug/.
build_case() {
  local tools compile program_flags=() file frame_pointers=(-fno-omit-frame-pointer -mno-omit-leaf-frame-pointer)
  case $1 in
    armv7-*) tools=arm-linux-gnueabihf- ;;
    arm64-*) tools=aarch64-linux-gnu- ;;
    *) tools=x86_64-linux-gnu- ;;
  esac
  case $1 in
    armv7-thumb-gcc | armv7-compat) compile=("${tools}g++" -mthumb -funwind-tables) ;;
    armv7-arm-nopie) compile=("${tools}g++" -marm -funwind-tables) program_flags=(-fno-pie -no-pie) ;;
    armv7-thumb-clang) compile=(clang++-19 --target=armv7-linux-gnueabihf -mthumb -funwind-tables -fuse-ld=lld) ;;
    arm64-gcc | x86-64-gcc) compile=("${tools}g++" -fomit-frame-pointer) ;;
    arm64-pac) compile=("${tools}g++" -mbranch-protection=standard) ;;
    arm64-fp | x86-64-fp) compile=("${tools}g++" "${frame_pointers[@]}") ;;
    *) echo "there is no case '$1'; give any of: ${all_cases[*]}" >&2 && exit 2 ;;
  esac
  compile+=(-O2 -g -pthread "-Wl,--build-id")

  rm -rf "$1" && mkdir -p "$1"/{orders,unstripped,debug}
  "${compile[@]}" -shared -fPIC "$workload/pricing.cc" -o "$1/unstripped/libpricing.so"
  "${compile[@]}" "${program_flags[@]}" "$workload/orders.cc" -L "$1/unstripped" -lpricing "-Wl,-rpath,\$ORIGIN" -o "$1/unstripped/orders"
  for file in orders libpricing.so; do
    "${tools}objcopy" --only-keep-debug "$1/unstripped/$file" "$1/debug/$file.debug"
    "${tools}strip" "$1/unstripped/$file" -o "$1/orders/$file"
  done
}

# prepare_guest CASE fetches the case's guest, and leaves it with the stripped programs as its only payload.
prepare_guest() {
  local guest
  guest=$(guest_of "$1")
  "$repository/bench/qemu/fetch" "$guest"
  if [ "$1" = armv7-compat ]; then
    "$repository/bench/qemu/fetch" armhf
    (cd root-armhf && cp -a --parents lib/ld-linux-armhf.so.3 {,usr/}lib/arm-linux-gnueabihf ../root-arm64/)
  fi
  rm -rf "root-$guest"/{payload,out} && mkdir "root-$guest/payload"
  cp -r "$1/orders" "root-$guest/payload/"
}

# judge FOLDED prints how many of the stacks are whole, cut and wrong, and then the commonest bad ones.
judge() {
  "$repository/bench/stacks/check-stacks" "$workload/edges.txt" "$1"
}
