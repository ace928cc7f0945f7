# From the repository's root: build/troupe train examples/tensor_parallel.yaml
# Four ranks: two tensor groups, each fed by one reader, with ZeRO-2 between them.
# rows.jsonl holds twenty model-written questions and answers.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
dataset_name: examples/rows.jsonl
eval_split: 0.2
output_dir: trainer_output

num_processes: 4
tensor_parallel_size: 2
zero_stage: 2
per_device_train_batch_size: 1
gradient_accumulation_steps: 2

num_train_epochs: 2
warmup_ratio: 0.1
logging_steps: 2
