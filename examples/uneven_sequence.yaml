# From the repository's root: build/troupe verify examples/uneven_sequence.yaml
# Rows of 2 x 4 + 1 tokens on four sequence ranks, which divide neither the tokens nor the 9 heads.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
dataset_name: examples/rows.jsonl
completion_only_loss: false
max_length: 9

num_processes: 4
sequence_parallel_size: 4
zero_stage: 3
per_device_train_batch_size: 1
gradient_accumulation_steps: 2
