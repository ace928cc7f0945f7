#include "api/cli/slurm_flags.hpp"

#include "api/cli/subcommand.hpp"

namespace troupe {

void add_slurm_options(CLI::App& serve, service::SlurmOptions& options) {
  serve.option_defaults()->group("Slurm");
  serve
      .add_option("--slurm_dir", options.dir,
                  "A folder that every node shares, for jobs' reports; by default in state_dir")
      ->type_name("DIR");
  serve.add_option("--slurm_partition", options.partition, "The jobs' partition")->type_name("NAME");
  serve.add_option("--slurm_account", options.account, "The account that they are charged to")
      ->type_name("NAME");
  serve
      .add_option("--slurm_minutes", options.minutes,
                  "An allocation's time limit, after which the job goes on in another")
      ->check(number_between(1, 1e7));
  serve
      .add_option("--slurm_save_seconds", options.save_seconds,
                  "Save this long before the limit [300, or a quarter of it]")
      ->check(number_between(1, 65535));
  serve
      .add_option("--slurm_gpus_per_node", options.gpus_per_node, "A node's GPUs, each of which takes a rank")
      ->check(number_between(1, 1024));
  serve.add_option("--slurm_ranks_per_node", options.ranks_per_node, "Without GPUs, a node's most ranks [1]")
      ->check(number_between(1, 1024))
      ->excludes("--slurm_gpus_per_node");
  serve.add_option("--slurm_cpus_per_rank", options.cpus_per_rank, "A rank's cores and threads [1]")
      ->check(number_between(1, 1024));
  serve.add_option("--slurm_arg", options.arg, "For sbatch, as in --slurm_arg=--mem=64G; may be repeated")
      ->type_name("OPTION")
      ->allow_extra_args(false);
  serve.add_option("--slurm_poll_seconds", options.poll_seconds, "The time between calls of squeue [10]")
      ->check(number_between(0.1, 3600));
  serve
      .add_option("--slurm_regrow_seconds", options.regrow_seconds,
                  "The time between an elastic job's looks for more nodes [120]")
      ->check(number_between(1, 1e7));
}

}  // namespace troupe
