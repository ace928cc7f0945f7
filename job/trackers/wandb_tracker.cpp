// report_to wandb. The user's own wandb package runs in a side process, wandb_client.py, which answers each
// line of JSON on a socket with another.
#include <fmt/format.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "core/error.hpp"
#include "job/side_process.hpp"
#include "job/trackers/tracker.hpp"

namespace troupe {
namespace {

constexpr std::string_view wandb_client_source =
#include <wandb_client.inc>
    ;

// With -c, Python would import from the working folder, where wandb keeps its files in a folder named wandb.
constexpr const char* python_bootstrap =
    "import sys; sys.path = [p for p in sys.path if p]; exec(open(int(sys.argv[1])).read())";

// The mark of a run that another has succeeded.
constexpr const char* succeeded_mark = "replaced";
constexpr int most_successors = 100;

class WandbProcess {
 public:
  WandbProcess(const std::filesystem::path& python, const Environment& environment, std::stop_token stop)
      : stop_(std::move(stop)) {
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
      throw RunError("cannot make a socket: {}", system_reason());
    ours_.number = ends[0];
    const Descriptor theirs{ends[1]};
    const File source = File::in_memory("wandb_client.py");
    source.write(0, wandb_client_source.data(), std::ssize(wandb_client_source));
    process_.emplace(
        std::vector<std::string>{python, "-c", python_bootstrap, std::to_string(source.descriptor()),
                                 std::to_string(theirs.number)},
        environment, std::vector{source.descriptor(), theirs.number});
  }

  Json call(const Json& request) {
    const std::stop_callback unblock(stop_, [this] { ::shutdown(ours_.number, SHUT_RDWR); });
    write_all(request.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n");
    Json reply = Json::parse(read_line());
    if (!reply.contains("error")) return reply;
    const std::string reason = as_one_line(reply["error"].get<std::string>());
    if (reply.value("may_mend", false)) throw RunError("{}", reason);
    throw InputError("{}", reason);
  }

  void await_exit() { process_->wait(stop_); }

 private:
  struct Descriptor {
    ~Descriptor() { ::close(number); }
    int number = -1;
  };

  void write_all(std::string_view text) {
    while (!text.empty()) {
      const ssize_t sent = ::send(ours_.number, text.data(), text.size(), MSG_NOSIGNAL);
      if (sent < 0 && errno != EINTR) report_death();
      if (sent > 0) text.remove_prefix(sent);
    }
  }

  std::string read_line() {
    std::string line;
    std::array<char, 4096> piece{};
    while (!line.ends_with('\n')) {
      const ssize_t received = ::read(ours_.number, piece.data(), piece.size());
      if (received == 0 || (received < 0 && errno != EINTR)) report_death();
      if (received > 0) line.append(piece.data(), received);
    }
    return line;
  }

  [[noreturn]] void report_death() {
    const std::string how = process_->wait(stop_).value_or(SideProcess::End{false, "was stopped"}).how;
    const std::string words = process_->last_words();
    throw InputError("its side process {}{}{}", how, words.empty() ? "" : ": ", words);
  }

  const std::stop_token stop_;
  Descriptor ours_;
  std::optional<SideProcess> process_;
};

class WandbTracker final : public Tracker {
 public:
  WandbTracker(TrackedRun run, const Environment& environment)
      : run_(std::move(run)), environment_(environment), python_(find_program("python3", environment)) {
    if (!python_)
      throw InputError("there is no python3 on PATH; activate a Python environment that has wandb");
  }

  // A run that cannot be continued is marked, and its successors have ids that end in -2, -3 and so on.
  Opened open(const StartingLog& start, const std::stop_token& stop) override {
    process_.emplace(*python_, environment_, stop);
    for (bool is_successor = false; generation_ <= most_successors; ++generation_) {
      const Json run = process_->call({{"call", "open"}, {"arguments", init_arguments()}});
      HeldRun held{run.at("mark").get<std::string>(), run.at("last_step").get<int64_t>()};
      if (run.at("last_loss").is_number()) held.last_loss = run["last_loss"].get<double>();
      if (!mark_ && held.mark != succeeded_mark) {
        mark_ = start.mark_for(held, run_.recipe);
        is_successor = is_successor || !mark_;
      }
      if (!mark_) {
        process_->call({{"call", "leave"}, {"mark", succeeded_mark}});
        continue;
      }
      process_->call({{"call", "adopt"}, {"mark", *mark_}, {"config", run_.params()}});
      next_row_ = run.at("next_row").get<int64_t>();
      return {as_one_line(run.at("place").get<std::string>()), is_successor};
    }
    throw InputError("its run has been replaced {} times; name a new one in WANDB_RUN_ID", most_successors);
  }

  // W&B numbers a run's rows, and takes only rising numbers. They follow from the step, so that a repeated
  // step is known by its number. As in transformers, the entry that sums the job up goes to the summary.
  void send(const std::vector<TimedEntry>& entries) override {
    Json rows = Json::array();
    Json summary = Json::object();
    for (const TimedEntry& timed : entries) {
      const Json entry = Json::parse(timed.json);
      const auto step = entry.at("step").get<int64_t>();
      const int64_t number = 2 * step + (entry.contains("eval_loss") ? 1 : 0);
      if (entry.contains("train_loss")) {
        for (const char* key : {"train_loss", "train_runtime"}) summary[key] = entry.at(key);
      } else if (number >= next_row_) {
        Json values{{"train/global_step", step}};
        for (const auto& [key, value] : entry.items()) {
          if (value.is_number() && key != "step") values[sectioned_name(key)] = value;
        }
        rows.push_back({{"number", number}, {"values", std::move(values)}});
        next_row_ = number + 1;
      }
    }
    process_->call({{"call", "log"}, {"rows", std::move(rows)}, {"summary", std::move(summary)}});
  }

  // W&B shows a run that ends with 255 as killed.
  void finish(JobEnd end) override {
    process_->call({{"call", "finish"},
                    {"exit_code", end == JobEnd::succeeded ? 0
                                  : end == JobEnd::stopped ? 255
                                                           : 1}});
    process_->await_exit();
  }

 private:
  // wandb itself reads the variables of whatever is left out.
  Json init_arguments() const {
    const std::string id = environment_.get("WANDB_RUN_ID").value_or(run_.id);
    Json arguments{{"id", generation_ > 1 ? fmt::format("{}-{}", id, generation_) : id},
                   {"resume", "allow"},
                   {"project", environment_.get("WANDB_PROJECT").value_or("huggingface")}};
    const Settings& settings = run_.settings;
    for (const auto& [name, value] : {std::pair{"name", settings.run_name},
                                      {"project", settings.wandb_project},
                                      {"entity", settings.wandb_entity},
                                      {"group", settings.wandb_run_group}}) {
      if (!value.empty()) arguments[name] = value;
    }
    return arguments;
  }

  const TrackedRun run_;
  const Environment environment_;
  const std::optional<std::filesystem::path> python_;
  std::optional<WandbProcess> process_;
  int generation_ = 1;
  std::optional<std::string> mark_;  // Set once the job has settled on a run.
  int64_t next_row_ = 0;
};

}  // namespace

std::unique_ptr<Tracker> make_wandb_tracker(const TrackedRun& run, const Environment& environment) {
  return std::make_unique<WandbTracker>(run, environment);
}

}  // namespace troupe
