from briskmcp.host.config.load import ConfigError as ConfigError, load_config as load_config
from briskmcp.host.consent import ToolCall as ToolCall
from briskmcp.host.host import Host as Host
from briskmcp.host.upstream import ServerStatus as ServerStatus
