/* The limit for the workload `grid`: C that knows its one problem and its one rule.

   It takes the number of steps, and prints the updates a second and the mean values of the first
   setting as JSON. benchmarks/run.py compiles and runs it. */
#include <omp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define SEEDS 512
#define SETTINGS 32
#define STATES 7
#define FEATURES 8
#define LOWER (STATES - 1)

static float features[STATES][FEATURES], sizes[SETTINGS];

/* Under Baird's behaviour every next state is equally likely. The bits are SplitMix64's. */
static inline int next_state(uint64_t *counter) {
  uint64_t z = *counter += 0x9e3779b97f4a7c15u;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9u;
  z = (z ^ z >> 27) * 0x94d049bb133111ebu;
  return (z >> 32) * STATES >> 32;
}

/* One seed of TDE under every step size. Like rlfa, it takes the step even where rho is 0. */
static void learn(uint64_t counter, long steps, float last[FEATURES][SETTINGS]) {
  float weights[FEATURES][SETTINGS];
  for (int k = 0; k < FEATURES * SETTINGS; k++)
    weights[k / SETTINGS][k % SETTINGS] = k / SETTINGS == LOWER ? 10 : 1;
  for (int here = next_state(&counter), there; steps--; here = there) {
    there = next_state(&counter);
    float ratio = STATES * (there == LOWER), gradient[FEATURES];
    for (int f = 0; f < FEATURES; f++) gradient[f] = features[here][f] - 0.99f * features[there][f];
#pragma omp simd
    for (int s = 0; s < SETTINGS; s++) {
      float pull = 0;
      for (int f = 0; f < FEATURES; f++) pull += gradient[f] * weights[f][s];
      pull *= ratio * sizes[s];
      for (int f = 0; f < FEATURES; f++) weights[f][s] -= pull * gradient[f];
    }
  }
  for (int k = 0; k < FEATURES * SETTINGS; k++)
    last[k / SETTINGS][k % SETTINGS] = weights[k / SETTINGS][k % SETTINGS];
}

int main(int count, char **arguments) {
  static float last[SEEDS][FEATURES][SETTINGS];
  long steps = count > 1 ? atol(arguments[1]) : 20000;
  for (int state = 0; state < STATES; state++) {
    features[state][state] = state == LOWER ? 1 : 2;
    features[state][FEATURES - 1] = state == LOWER ? 2 : 1;
  }
  for (int s = 0; s < SETTINGS; s++) sizes[s] = 1e-3 + (1e-4 - 1e-3) * s / (SETTINGS - 1);

  double seconds = -omp_get_wtime();
#pragma omp parallel for schedule(dynamic, 8)
  for (int seed = 0; seed < SEEDS; seed++) learn((uint64_t)seed << 40, steps, last[seed]);
  seconds += omp_get_wtime();

  printf("{\"updates_per_second\": %g, \"values\": [", (double)SEEDS * SETTINGS * steps / seconds);
  for (int state = 0; state < STATES; state++) {
    double total = 0;
    for (int seed = 0; seed < SEEDS; seed++)
      for (int f = 0; f < FEATURES; f++) total += features[state][f] * last[seed][f][0];
    printf("%g%s", total / SEEDS, state < LOWER ? ", " : "]}\n");
  }
}
