from .batch.api import BatchResult as BatchResult
from .batch.api import run_batch as run_batch
from .figures.files import save_embedding as save_embedding
from .viewer.notebook import show as show
from .viewer.report import report_html as report_html
from .viewer.report import write_report as write_report
from .web.app import create_app as create_app
from .web.server import serve as serve
