"""Prepares random mixtures of experts: routers that are far from a tie, and experts that a quantizer can see."""

import re

import torch

# The least gap in logits between an expert that is chosen and one that is not. Even under FP8, 16-bit arithmetic moves
# those logits by a tenth of this.
MARGIN = 0.1
WRITES_THE_RESIDUAL = r"(o_proj|mlp\.down_proj)\.weight$|experts\.down_proj$|merger.*\.linear_fc2\.(weight|bias)$"


def expert_blocks(model):
    return [module for module in model.modules() if hasattr(module, "experts")]


def check_margin(router, _, outputs):
    ranked = outputs[0].float().topk(router.top_k + 1).values
    assert (ranked[:, -2] - ranked[:, -1]).min() > MARGIN, "the test's own router came near a tie"


def widen_margins(model):
    """A random router is near a tie for some tokens, where any rounding picks another expert and no bound holds.

    So some channels of the residual stream carry a code from the embedding, which the layers barely touch: positive
    for as many channels as a token has experts, and negative for the rest. Each router reads them in its own order.
    """
    routers = [block.gate for block in expert_blocks(model)]
    if not routers:
        return
    (experts, hidden), chosen = routers[0].weight.shape, routers[0].top_k
    channels, embedding = torch.randperm(hidden)[:experts], model.get_input_embeddings().weight
    # Some experts get many rows, and others few or none.
    picks = torch.logspace(0, -1, experts).expand(len(embedding), -1).multinomial(chosen)
    codes = (-0.5 * torch.rand(len(embedding), experts)).scatter(1, picks, 1.5 + torch.rand(picks.shape))
    embedding[:, channels] = codes
    for name, parameter in model.named_parameters():
        if re.search(WRITES_THE_RESIDUAL, name):
            parameter.movedim(-2 if parameter.dim() > 1 else 0, 0)[channels] /= 128
        if name.endswith("visual.merger.linear_fc2.bias"):
            parameter[channels] = 2 * codes[0]
    for router in routers:
        router.weight /= 32
        router.weight[torch.randperm(experts), channels] = 0.5
        router.register_forward_hook(check_margin)


class Expert(torch.nn.ModuleDict):
    def __init__(self, names, matrices):
        super().__init__()
        for name, matrix in zip(names, matrices, strict=True):
            self[name] = torch.nn.Linear(*matrix.shape[::-1], bias=False, device="meta")
            self[name].weight = torch.nn.Parameter(matrix.clone(), requires_grad=False)

    def forward(self, rows):
        gate, up, down = self.values()
        return down(torch.nn.functional.silu(gate(rows)) * up(rows))


class Experts(torch.nn.ModuleList):
    def forward(self, rows, choices, weights):
        total = torch.zeros_like(rows)
        for index in choices.unique().tolist():
            tokens, ranks = torch.where(choices == index)
            total[tokens] += (self[index](rows[tokens]) * weights[tokens, ranks, None]).to(rows.dtype)
        return total


def split_experts(model):
    """Turns the stacks that transformers holds into linear modules, under the names that checkpoints have."""
    names = ["w1", "w3", "w2"] if model.config.model_type == "mixtral" else ["gate_proj", "up_proj", "down_proj"]
    for block in expert_blocks(model):
        stacks = zip(*block.experts.gate_up_proj.chunk(2, 1), block.experts.down_proj, strict=True)
        block.experts = Experts(Expert(names, matrices) for matrices in stacks)


def stack_as_version_4(tensors):
    """Qwen3-VL-MoE's experts as released: stacks of [inputs, outputs], beside their block scales if they are in FP8."""
    stacked, parts = {}, {}
    for name, tensor in tensors.items():
        if found := re.fullmatch(r"(.*\.experts)\.(\d+)\.(gate|up|down)_proj\.weight(.*)", name):
            path, expert, kind, suffix = found.groups()
            stack = f"{path}.{'down' if kind == 'down' else 'gate_up'}_proj{suffix}"
            parts.setdefault(stack, {}).setdefault(int(expert), {})[kind] = tensor
        else:
            stacked[name] = tensor.mT.contiguous() if re.search(r"experts\.\w+_proj$", name) else tensor
    for name, experts in parts.items():
        matrices = [torch.cat([kinds[kind] for kind in sorted(kinds)]).T for _, kinds in sorted(experts.items())]
        stacked[name] = torch.stack(matrices)
    return stacked
