// Package afdo reads, writes and merges AutoFDO profiles: the sample profiles that
// GCC takes with -fauto-profile, and clang with -fprofile-sample-use.
//
// A [Profile] holds a [Function] for each function that was compiled on its own. A function's
// body is an [Instance]: a count for each source [Location], and a nested instance for
// each call that was inlined. The zero Profile is empty and ready to use.
//
// [Parse] reads GCC's gcov versions 2 and 3, create_gcov's files included, and LLVM's
// text format. [Profile.Write] writes any of the three, so the two together convert
// between them. [Profile.Merge] adds profiles up. LLVM's binary formats are not read, and
// the metadata lines of its text format, which begin with "!", are dropped.
//
// Any number of goroutines may read or write out a profile, as long as none changes it.
//
// To make a profile from samples, see AutoFDO in the package sinks.
package afdo
