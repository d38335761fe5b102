#include "../known_work.hpp"

#include <vector>

// One chain of dependent operations on data that stays in the cache, which neither the compiler nor
// the processor can shorten.
void known_work(std::int64_t units) {
  static const std::vector<double> data(500, 1e-9);
  double value = 1;
  for (std::int64_t unit = 0; unit < units; ++unit) {
    for (const double step : data) {
      value = value * 0.999 + step;
    }
  }
  asm volatile("" : : "g"(value) : "memory");
}
