"""One step of GRPO in TRL on a CPU, with rollouts that rayagent takes from llama.cpp.

    pip install trl peft
    uv run --script scripts/tiny_model.py model.gguf
    llama-server --model model.gguf --jinja --port 8080 &
    python scripts/train_with_trl.py http://127.0.0.1:8080/v1

The server keeps its weights, so this takes one step only. A real loop loads the new weights into
the server after each, and passes `batch.resume` a model with the next `version`.
"""

import sys
import tempfile
from typing import Any

from datasets import Dataset
from peft import LoraConfig
from trl import GRPOConfig, GRPOTrainer

from rayagent import Agent, Blocking, Limits, Model, Runtime, tool
from rayagent.batches import Rollout

SAMPLES = 4


@tool(effect="read")
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def grade(result: Rollout) -> float:
    """The right sum, in few tokens."""
    return ("42" in result.output) - result.usage.output_tokens / 1000


def main(server: str, scratch: str) -> None:
    model = Model(
        "tiny",
        base_url=server,
        temperature=1,
        max_output_tokens=48,
        record_tokens=True,
        version="0",
    )
    agent = Agent("adder", model=model, tools=[add], limits=Limits(max_steps=3))

    def rollouts(prompts: list[str], trainer: GRPOTrainer) -> dict[str, Any]:
        name = f"step-{trainer.state.global_step}"
        # TRL repeats each prompt for its samples.
        rows = prompts[::SAMPLES]
        with Blocking(Runtime(agent, store=scratch)) as runtime:
            groups = list(
                runtime.map(agent, rows, name=name, samples=SAMPLES, score=grade).groups()
            )
            # TRL takes one sequence for each sample, so of several segments it gets the last.
            records = {each["session"]: each for each in runtime.export(name, format="tokens")}
        groups.sort(key=lambda group: int(group[0].id))
        ordered = [records[each.session] for group in groups for each in group]
        for each in ordered:
            print(f"{each['steps']} steps, {sum(each['loss_mask'])} tokens, score {each['reward']}")
        names = {"prompt_ids": "prompt_ids", "completion_ids": "response_ids"}
        names |= {"logprobs": "logprobs", "env_mask": "loss_mask", "score": "reward"}
        return {theirs: [each[ours] for each in ordered] for theirs, ours in names.items()}

    trainer = GRPOTrainer(
        model="HuggingFaceTB/SmolLM2-360M-Instruct",
        train_dataset=Dataset.from_dict({"prompt": ["Use add to compute 17 plus 25."]}),
        rollout_func=rollouts,
        reward_funcs=lambda score, **_: score,
        peft_config=LoraConfig(r=4),
        args=GRPOConfig(
            output_dir=scratch,
            use_cpu=True,
            bf16=False,
            max_steps=1,
            num_generations=SAMPLES,
            per_device_train_batch_size=SAMPLES,
            logging_steps=1,
            save_strategy="no",
        ),
    )
    trainer.train()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], folder)
