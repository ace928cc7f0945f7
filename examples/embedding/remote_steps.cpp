// remote_steps STATE_DIR OUTPUT_DIR: teaches the base of a running `troupe serve --base_model` to count in
// token ids, samples from it, and downloads the adapter.
#include <iostream>
#include <troupe/steps.hpp>

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: remote_steps STATE_DIR OUTPUT_DIR");
  const troupe::remote::Session session({.state_dir = argv[1]});
  const troupe::remote::Model model = session.create_model({.rank = 8}, 1);

  // No call waits for the one before it, so the service is never idle.
  std::vector<std::future<troupe::remote::Scores>> passes;
  std::vector<std::future<troupe::remote::Updated>> updates;
  for (int step = 0; step < 20; ++step) {
    passes.push_back(model.forward_backward({{.tokens = {1, 2, 3, 4, 5}, .targets = {2, 3, 4, 5, 6}}}));
    updates.push_back(model.optim_step({.learning_rate = 3e-3}));
  }
  for (size_t step = 0; step < passes.size(); ++step) {
    const double loss = passes[step].get().loss;
    const double norm = updates[step].get().gradient_norm;
    std::cout << "step " << step + 1 << ": loss " << loss << ", grad_norm " << norm << '\n';
  }

  const auto samples = model.sampler().get().sample({.tokens = {1}, .max_tokens = 5, .temperature = 0}).get();
  std::cout << "After 1 come";
  for (const int32_t id : samples.sequences[0].tokens) std::cout << ' ' << id;
  session.download_adapter(model.save_adapter("counter").get(), argv[2]);
  std::cout << "\nThe adapter is in " << argv[2] << '\n';
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
