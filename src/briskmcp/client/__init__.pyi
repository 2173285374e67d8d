from briskmcp.client.blocking import BlockingClient as BlockingClient
from briskmcp.client.cache import CacheConfig as CacheConfig
from briskmcp.client.callbacks import ClientRequestContext as ClientRequestContext, Notification as Notification
from briskmcp.client.client import Client as Client
from briskmcp.client.stdio import stdio_client as stdio_client
from briskmcp.client.streamable_http import streamable_http_client as streamable_http_client
from briskmcp.client.subscriptions import (
    EventsMissed as EventsMissed,
    PromptsListChanged as PromptsListChanged,
    ResourcesListChanged as ResourcesListChanged,
    ResourceUpdated as ResourceUpdated,
    Subscription as Subscription,
    ToolsListChanged as ToolsListChanged,
)
from briskmcp.transport.stdio.child import StdioServerParameters as StdioServerParameters
