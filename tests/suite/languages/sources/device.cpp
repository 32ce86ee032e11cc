// No host code refers to this member. BAR stands for a number.
#pragma omp declare target
volatile int NAME_seed = BAR;

struct NAME_State {
  int value;
  NAME_State() : value(NAME_seed * 100) {}
} NAME_state;

int NAME_constructed() { return NAME_state.value; }
#pragma omp end declare target

// Every library has a function of this name.
int bar() { return BAR; }
#pragma omp declare target to(bar) device_type(nohost)
