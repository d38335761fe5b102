#include "models/batching/service.hpp"

#include <ATen/ATen.h>

#include <thread>

#include "core/machine.hpp"
#include "models/llm/decoding.hpp"

namespace torchlap::models {

Service::Service(const LanguageModel& model, const BatchingOptions& options,
                 const Requests& requests, Lap& lap, const at::Tensor& forced)
    : model_(model),
      options_(options),
      requests_(requests),
      lap_(lap),
      forced_(forced.defined() ? forced.cpu() : forced),
      tokens_(at::full({requests.sequences(), requests.longest_output()}, -1, at::kLong)),
      timelines_(requests.sequences()),
      ended_(requests.sequences()),
      start_(detail::monotonic_now()) {
  for (std::int64_t sequence = 0; sequence < requests.sequences(); ++sequence) {
    timelines_[sequence].arrival = requests.of(sequence).arrival;
  }
  if (!requests.all.empty() && requests.all.back().arrival > Seconds(0)) {
    lap.outputs_vary();  // the clock decides which requests share a step
  }
}

Seconds Service::now() const { return detail::monotonic_now() - start_; }

std::int64_t Service::arrived(std::int64_t least) {
  while (arrived_ < std::ssize(requests_.all)) {
    const Seconds wait = requests_.all[arrived_].arrival - now();
    if (wait <= Seconds(0)) {
      ++arrived_;
    } else if (arrived_ < least) {
      const auto stage = lap_.stage("idle");
      std::this_thread::sleep_for(wait);
    } else {
      break;
    }
  }
  return arrived_;
}

std::vector<Scheduler::Drawn> Service::draw(const at::Tensor& logits,
                                            const std::vector<std::int64_t>& sequences) {
  constexpr std::int64_t kCheckedSequences = 64;
  const std::int64_t checked_every = 1 + (requests_.sequences() - 1) / kCheckedSequences;
  const auto stage = lap_.stage("sample");
  const at::Tensor chosen = choose_tokens(logits, options_.sampling, lap_.generator()).cpu();
  const Seconds time = now();
  auto tokens = tokens_.accessor<std::int64_t, 2>();
  std::vector<Scheduler::Drawn> drawn(sequences.size(), {.token = 0, .last = true});
  for (std::int64_t row = 0; row < std::ssize(sequences); ++row) {
    const std::int64_t sequence = sequences[row];
    if (ended_[sequence]) {
      continue;
    }
    const std::int64_t index = std::ssize(timelines_[sequence].tokens);
    const std::int64_t token = forced_.defined()
                                   ? forced_.accessor<std::int64_t, 2>()[sequence][index]
                                   : chosen.accessor<std::int64_t, 1>()[row];
    tokens[sequence][index] = token;
    timelines_[sequence].tokens.push_back(time);
    ended_[sequence] = index + 1 == requests_.of(sequence).output_tokens ||
                       (options_.traffic.stop_at_eos && model_.is_end(token));
    drawn[row] = {token, ended_[sequence]};
    if (ended_[sequence] && (lap_.checking() || forced_.defined()) &&
        sequence % checked_every == 0) {
      last_logits_[sequence] = logits[row].clone();
    }
  }
  return drawn;
}

Outputs Service::finish() {
  lap_.count("requests", static_cast<double>(requests_.all.size()));
  lap_.count("tokens", tokens_.ge(0).sum().item<double>());
  for (const auto& [name, metric] :
       latency_metrics(timelines_, requests_.returns, options_.goodput)) {
    lap_.record(name, metric);
  }
  Outputs outputs{{"tokens", tokens_}};
  if (!last_logits_.empty()) {
    std::vector<at::Tensor> rows(last_logits_.size());
    std::ranges::transform(last_logits_, rows.begin(),
                           [](const auto& entry) { return entry.second; });
    outputs["logits"] = at::stack(rows);
  }
  return outputs;
}

}  // namespace torchlap::models
