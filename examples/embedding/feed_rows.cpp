// feed_rows MODEL OUTPUT_DIR: trains on sums that it makes up as it goes. Stop it and run it again, and it
// goes on.
#include <iostream>
#include <troupe/job.hpp>

namespace {

troupe::Row sum_row(int64_t index) {
  const int64_t left = index % 10;
  const int64_t right = index / 10 % 10;
  return troupe::Row::completion(std::to_string(left) + " + " + std::to_string(right) + " =",
                                 " " + std::to_string(left + right));
}

void show(const troupe::JobUpdate& update) {
  if (const auto* step = std::get_if<troupe::event::Step>(&update))
    std::cout << "step " << step->step << ": loss " << step->loss << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw troupe::Refusal("usage: feed_rows MODEL OUTPUT_DIR");
  troupe::JobOptions options;
  options.settings = {{"model_name_or_path", argv[1]},
                      {"output_dir", argv[2]},
                      {"max_steps", "20"},
                      {"max_length", "32"},
                      {"learning_rate", "1e-3"},
                      {"resume_from_checkpoint", "latest"}};
  options.feeds_rows = true;
  options.on_event = show;
  options.log = [](troupe::LogLevel level, std::string_view line) {
    if (level >= troupe::LogLevel::warning) std::cerr << line << '\n';
  };

  troupe::Job job(options);
  // feed() blocks while the job is far enough ahead, and returns false once it has all its rows.
  for (int64_t index = job.rows_fed(); job.feed(sum_row(index));) ++index;

  const troupe::event::Ended ended = job.wait();
  if (!ended.succeeded()) throw std::runtime_error(ended.message);
  std::cout << "The model is in " << argv[2] << '\n';
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
