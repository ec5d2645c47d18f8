// Work for g++: the templates of <regex> keep it busy for several seconds.
#include <bits/stdc++.h>

int main(int, char **argv) {
  std::regex narrow(argv[1]);
  std::wregex wide(L"a");
  return std::regex_search(argv[2], narrow) + std::regex_match(L"b", wide);
}
