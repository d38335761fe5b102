#include "models/batching/engine.hpp"

#include <ATen/ATen.h>

#include <algorithm>

#include "models/decoder/layer_plans.hpp"
#include "models/llm/decoding.hpp"

namespace torchlap::models {
namespace {

Step step_of(const Schedule& schedule, const Decoder& decoder) {
  Tokens tokens;
  Tokens positions;
  Tokens wanted;
  for (const Chunk& chunk : schedule.chunks) {
    const std::int64_t offset =
        position_offset(decoder.config(), std::ssize(chunk.sequence->tokens));
    for (std::int64_t position = chunk.start; position < chunk.end; ++position) {
      tokens.push_back(chunk.sequence->tokens[position]);
      positions.push_back(position + offset);
    }
    wanted.insert(wanted.end(), chunk.draws(), std::ssize(tokens) - 1);
  }
  const auto on_device = [&](const Tokens& values) {
    return upload(at::tensor(values, at::kLong), decoder.options().device());
  };
  return {
      .tokens = on_device(tokens), .positions = on_device(positions), .wanted = on_device(wanted)};
}

at::Tensor logits_of(const Service& service, const Schedule& schedule, const PagedCache& cache,
                     const DecodeGraphs* graphs) {
  const Decoder& decoder = service.decoder();
  const auto stage = service.lap().stage("forward");
  Step step = step_of(schedule, decoder);
  step.attend = cache.attention(schedule, service.lap());
  const bool replay = graphs != nullptr && schedule.chunks.back().size() == 1 &&
                      graphs->covers(std::ssize(schedule.chunks));
  return decoder.logits(replay ? graphs->forward(step) : decoder.forward(step));
}

Tokens drawing_sequences(const Schedule& schedule) {
  Tokens sequences;
  for (const Chunk& chunk : schedule.chunks) {
    for (std::int64_t fork = 0; fork < chunk.draws(); ++fork) {
      sequences.push_back(chunk.sequence->id + fork);
    }
  }
  return sequences;
}

void serve_batch(Service& service, const Tokens& sequences, DenseCache cache) {
  std::vector<Tokens> prompts;
  prompts.reserve(sequences.size());
  std::int64_t steps = 0;
  for (const std::int64_t sequence : sequences) {
    prompts.push_back(service.requests().of(sequence).prompt);
    steps = std::max(steps, service.requests().of(sequence).output_tokens);
  }
  for (at::Tensor& layer : cache) {
    layer = layer.narrow(0, 0, std::ssize(sequences));
  }
  const Decoding decoding(service.decoder(), prompts, steps);
  const auto forward = [&](std::int64_t step) {
    const auto stage = service.lap().stage("forward");
    return decoding.logits(step, cache);
  };
  for (std::int64_t step = 0;; ++step) {
    const std::vector<Scheduler::Drawn> drawn = service.draw(forward(step), sequences);
    if (std::ranges::all_of(drawn, &Scheduler::Drawn::last)) {
      return;
    }
    Tokens tokens(drawn.size());
    std::ranges::transform(drawn, tokens.begin(), &Scheduler::Drawn::token);
    decoding.set(step, at::tensor(tokens, at::kLong));
  }
}

}  // namespace

SchedulerCounts serve_continuously(Service& service, const SchedulerOptions& options,
                                   const PagedCache& cache, const DecodeGraphs* graphs) {
  const Requests& requests = service.requests();
  Scheduler scheduler(options, service.decoder().config().rope_scaling.short_context());
  for (std::int64_t added = 0; added < std::ssize(requests.all) || !scheduler.idle();) {
    for (const std::int64_t arrived = service.arrived(scheduler.idle() ? added + 1 : 0);
         added < arrived; ++added) {
      const Request& request = requests.all[added];
      scheduler.add(added * requests.returns, request.prompt, request.output_tokens,
                    requests.returns - 1);
    }
    const Schedule schedule = scheduler.schedule();
    const at::Tensor logits = logits_of(service, schedule, cache, graphs);
    if (const Tokens sequences = drawing_sequences(schedule); !sequences.empty()) {
      scheduler.advance(schedule, service.draw(logits, sequences));
    }
  }
  return scheduler.counts();
}

void serve_padded(Service& service, const DenseCache& cache) {
  const Requests& requests = service.requests();
  for (std::int64_t next = 0; next < requests.sequences();) {
    const std::int64_t waiting =
        service.arrived(next / requests.returns + 1) * requests.returns - next;
    Tokens sequences(std::min(waiting, cache[0].size(0)));
    std::ranges::generate(sequences, [&] { return next++; });
    serve_batch(service, sequences, cache);
  }
}

}  // namespace torchlap::models
