"""Compares the logits of a compiled plan with those of transformers.

A schedule maps the name of a phase to its steps, and a step maps sequences to the tokens that they advance by.
"""

import json
import subprocess
from collections import Counter

import numpy as np
import torch
from fp8 import rounds_to_fp8
from quantizers import round_input_to_int8

# f32 keeps 24 bits, and a sum of 1000 terms taken in another order differs by about 2^-24 * sqrt(1000) = 2e-6. The
# logits come after a dozen such sums.
F32_TOLERANCE = 1e-5
# The most RMS error that a 16-bit plan may have, as a multiple of that of transformers' own bf16 run.
BF16_RATIO = 1.5
# Where activations round to FP8, f32's last bits flip about one value in a million to its neighbour, which is 6 to 12%
# away. Later roundings amplify that, to errors like those of bf16 in all later rows of that sequence. Short sequences
# mostly escape, while a wrong scale or a missing rounding spares no row. So an f32 plan must meet the bf16 bar
# everywhere, and the f32 tolerance in this share of each phase's rows. Sound plans reach a quarter or more, and the
# rest is room for another processor's order of sums.
EXACT_SHARE = 1 / 8


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, f"{command[0]} exited with {result.returncode}:\n{result.stderr[-4000:]}"
    return result.stdout


def rms(values):
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))


def round_to_bf16(model, target):
    """Such a run only sets the bar for 16-bit plans, so it rounds activations wherever a plan for `target` does."""
    # `model.to` would round the rope frequencies too, which loading a model in bf16 does not.
    for parameter in model.parameters():
        parameter.data = parameter.data.bfloat16()
    for module in model.modules():
        if target == "cpu" and getattr(module, "bits", None) == 4:
            module.register_forward_pre_hook(round_input_to_int8)


def check_exact_share(logits, f32, rows):
    exact = {}
    for (phase, _, _), ours, theirs in zip(rows, logits, f32, strict=True):
        exact.setdefault(phase, []).append(rms(ours - theirs) <= F32_TOLERANCE * rms(theirs))
    summary = ", ".join(f"{phase} {sum(flags)} of {len(flags)}" for phase, flags in exact.items())
    print(f"Exact rows: {summary}")
    assert min(map(np.mean, exact.values())) >= EXACT_SHARE, f"logits differ from transformers; exact are {summary}"


def check_logits(logits, f32, bf16, rows, dtype, fp8=False):
    """Prints the error of each phase, and fails if one is too large. `fp8` says that activations round to FP8."""
    exact = dtype == "f32" and not fp8
    errors, yardstick = logits - f32, f32 if exact else bf16 - f32
    phases = np.array([phase for phase, _, _ in rows])
    ratios = {
        phase: rms(errors[phases == phase]) / rms(yardstick[phases == phase])
        for phase in dict.fromkeys(phases.tolist())
    }
    summary = ", ".join(f"{phase} {ratio:.3g}" for phase, ratio in ratios.items())
    print(f"RMS error over that of {'the logits' if exact else 'transformers in bf16'}: {summary}")
    worst = np.argsort([-np.nan_to_num(rms(row), nan=np.inf) for row in errors])[:8]
    assert all(ratio <= (F32_TOLERANCE if exact else BF16_RATIO) for ratio in ratios.values()), (
        f"logits differ from transformers: {summary}; the worst rows by (phase, sequence, position) are "
        + ", ".join(f"{rows[row]} {rms(errors[row]):.2g}" for row in worst)
        + f", where the logits' RMS is {rms(f32):.2g} and that of bf16's error {rms(bf16 - f32):.2g}"
    )
    if dtype == "f32" and fp8:
        check_exact_share(logits, f32, rows)


class Reference:
    """What transformers gives at each step of a schedule, in f32 and in bf16. Leaves the model in bf16."""

    def __init__(self, model, schedule, target):
        self.target, self.fp8 = target, rounds_to_fp8(model)
        self.steps = [step for steps in schedule.values() for step in steps]
        self.rows = []  # (phase, sequence, position) of each row of logits.
        lengths = Counter()
        for phase, steps in schedule.items():
            for step in steps:
                lengths.update(step)
                self.rows += [(phase, sequence, lengths[sequence] - 1) for sequence in sorted(step)]
        random = np.random.default_rng(0)
        vocab = model.config.vocab_size
        self.sequences = [random.integers(vocab, size=lengths[index]).tolist() for index in range(len(lengths))]
        self.sequences[0][0] = vocab - 1

        self.f32 = self.logits_of(model)
        round_to_bf16(model, target)
        self.bf16 = self.logits_of(model)

    @torch.no_grad()
    def logits_of(self, model):
        hidden = [
            model.model(torch.tensor([tokens], device=model.device), use_cache=False).last_hidden_state[0]
            for tokens in self.sequences
        ]
        rows = torch.stack([hidden[sequence][position] for _, sequence, position in self.rows])
        return model.lm_head(rows).float().cpu().numpy()

    def run_plan(self, bin_dir, checkpoint, scratch, *flags, **job_options):
        """Compiles the checkpoint with `flags`, and returns the plan's logits."""
        plan, job, logits = scratch / "model.plan", scratch / "job.json", scratch / "logits.f32"
        steps = [[step.get(index, 0) for index in range(len(self.sequences))] for step in self.steps]
        job.write_text(json.dumps({"sequences": self.sequences, "steps": steps} | job_options))
        run(bin_dir / "vlmc", "compile", checkpoint, "-o", plan, "--target", self.target, *flags)
        run(bin_dir / "logits_driver", plan, job, logits)
        return np.fromfile(logits, dtype=np.float32).reshape(self.f32.shape)

    def check(self, logits, dtype):
        check_logits(logits, self.f32, self.bf16, self.rows, dtype, self.fp8)
