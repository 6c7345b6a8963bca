"""The launch side that all sidecar hosts share: the terminal runs our connector, and the connector runs the host."""

from collections.abc import Mapping

import msgspec

from cotal.hosts.host import Host, Launch, LaunchSpec, Program
from cotal.workspace.children import python_module

TOOL_SECONDS = 24 * 3600  # our tools keep their own deadlines, and some wait for a teammate
# For `Host.inherits`, on hosts that work with many vendors. `*_API_KEY` would hand over every other service's key too.
PROVIDER_VARIABLES = (
    *("ANTHROPIC_*", "OPENAI_*", "AZURE_OPENAI_*", "GEMINI_*", "OPENROUTER_*", "COPILOT_GITHUB_TOKEN", "HF_TOKEN"),
    *("GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY", "GOOGLE_CLOUD_*", "GOOGLE_APPLICATION_CREDENTIALS"),
    *("AWS_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_BEARER_TOKEN_BEDROCK"),
    *("AZURE_API_KEY", "AZURE_RESOURCE_NAME", "AZURE_COGNITIVE_SERVICES_*"),
    *("CLOUDFLARE_API_KEY", "CLOUDFLARE_ACCOUNT_ID", "CLOUDFLARE_GATEWAY_ID"),
    *(
        f"{vendor}*_API_KEY"
        for vendor in (
            *("AI_GATEWAY", "ANT_LING", "BASETEN", "CEREBRAS", "DEEPSEEK", "FIREWORKS", "GROQ", "KIMI", "META"),
            *("MINIMAX", "MISTRAL", "MOONSHOT", "NVIDIA", "OPENCODE", "QWEN", "RADIUS", "TOGETHER", "TYPESAFE"),
            *("XAI", "XIAOMI", "ZAI"),
        )
    ),
)


class Order(msgspec.Struct, frozen=True):
    """What the launcher leaves in a file for the sidecar."""

    spec: LaunchSpec
    program: Program


class SidecarHost(Host):
    driver: str  # the module that holds the run-time side, and calls `sidecar.run.main` when it is run
    quits_by_keys = True

    def launch(self, spec: LaunchSpec, program: Program, environ: Mapping[str, str]) -> Launch:
        order = spec.write("order.json", msgspec.json.encode(Order(spec, program)))
        return Launch(python_module(self.driver, order, for_agent=True))
