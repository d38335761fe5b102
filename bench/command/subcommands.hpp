#pragma once

#include <string>
#include <vector>

// Each takes the whole command line and returns the exit status.
namespace torchlap::command {

using Arguments = std::vector<std::string>;

int llm(const Arguments& arguments);
int generate(const Arguments& arguments);
int batching(const Arguments& arguments);
int backends(const Arguments& arguments);
int selftest(const Arguments& arguments);
int kernels(const Arguments& arguments);
int modules(const Arguments& arguments);
int suite(const Arguments& arguments);
int report(const Arguments& arguments);
int merge(const Arguments& arguments);
int check(const Arguments& arguments);
int compare(const Arguments& arguments);
int conform(const Arguments& arguments);
int diffusion(const Arguments& arguments);

}  // namespace torchlap::command
