#include <cstdio>

void report(const char *step) { std::fprintf(stderr, "%s\n", step); }
