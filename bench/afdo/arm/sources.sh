# shellcheck shell=bash disable=SC2154 # run sets here and work.
# The programs' sources, from Debian, and their input.

# write_inputs takes one text to train on and another to measure with from Go's source tree.
write_inputs() {
  local go
  go=$(go env GOROOT)/src
  [ -s train.txt ] || head -c 600000 <(cat "$go"/net/*.go) >train.txt
  [ -s test.txt ] || head -c 300000 <(cat "$go"/runtime/*.go) >test.txt
}

source_apt() {
  apt-get -qq -o APT::Sandbox::User=root -o Dir::Etc::SourceList=/dev/null -o "Dir::Etc::SourceParts=$work/apt" \
    -o "Dir::State::Lists=$work/apt/lists" -o "Dir::Cache=$work/apt" "$@" >/dev/null
}

# fetch_source PROGRAM leaves all that it is built from in a folder of that name.
fetch_source() (
  if [ ! -d apt ]; then
    mkdir -p apt/lists/partial
    sed 's/^Types:.*/Types: deb-src/' /etc/apt/sources.list.d/debian.sources >apt/debian.sources
    source_apt update
  fi
  mkdir -p "apt/$1/chosen" && cd "apt/$1" || exit
  source_apt source --download-only "$1"
  tar -xf ./*.orig.tar.*z* --strip-components=1
  case $1 in
    lz4) cp lib/lz4{,hc}.[ch] chosen ;;
    bzip2) cp {blocksort,bzlib,compress,crctable,decompress,huffman,randtable}.c bzlib*.h chosen ;;
    expat)
      cp expat/lib/*.[ch] chosen
      printf '#define %s\n' 'BYTEORDER 1234' HAVE_GETRANDOM 'XML_CONTEXT_BYTES 1024' XML_DTD XML_NS >chosen/expat_config.h
      ;;
  esac
  cp "$here/programs/input.h" chosen && cp "$here/programs/$1.c" chosen/main.c
  mv chosen "$work/$1"
)
