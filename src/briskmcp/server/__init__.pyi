from briskmcp.server.asking.elicitation import (
    AcceptedElicitation as AcceptedElicitation,
    CancelledElicitation as CancelledElicitation,
    DeclinedElicitation as DeclinedElicitation,
    ElicitationResult as ElicitationResult,
)
from briskmcp.server.context import Context as Context, get_context as get_context
from briskmcp.server.items.catalog import CacheHint as CacheHint
from briskmcp.server.items.messages import (
    AssistantMessage as AssistantMessage,
    Message as Message,
    UserMessage as UserMessage,
)
from briskmcp.server.items.paths import (
    PathEscapeError as PathEscapeError,
    ResourceSecurity as ResourceSecurity,
    safe_join as safe_join,
)
from briskmcp.server.mcpserver import MCPServer as MCPServer
from briskmcp.server.signature.resolve import (
    Depends as Depends,
    Elicit as Elicit,
    ListRoots as ListRoots,
    Resolve as Resolve,
    Sample as Sample,
)
from briskmcp.server.values.content import Audio as Audio, Image as Image
from briskmcp.service.http.guard import TransportSecuritySettings as TransportSecuritySettings
from briskmcp.service.rate_limit import RateLimit as RateLimit
from briskmcp.service.service import Service as Service
from briskmcp.worker.seal import RequestStateSecurity as RequestStateSecurity
