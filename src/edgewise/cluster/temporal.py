"""All that Temporal knows of a run: its id, and that some worker should drive it."""

import os
from datetime import timedelta

from temporalio import workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.envconfig import ClientConfig

from edgewise.journal.postgres.store import PostgresStore
from edgewise.journal.store import Store
from edgewise.types.errors import StoreError, UsageError

DRIVE = "edgewise.drive"
ATTEMPTS = 8
HEARTBEAT_TIMEOUT = timedelta(seconds=5)
LONGEST_DRIVE = timedelta(days=30)  # Temporal wants a bound; the run's own is Limits(seconds=)


@workflow.defn(name="edgewise.run", sandboxed=False)
class RunWorkflow:
    """Lasts only while there is something to do, so a run that waits for a person has nothing open in Temporal."""

    def __init__(self) -> None:
        self.woken = True

    @workflow.signal
    def wake(self) -> None:
        self.woken = True

    @workflow.run
    async def run(self, id: str) -> None:
        while self.woken:
            self.woken = False
            handed_back = await workflow.execute_activity(
                DRIVE,
                id,
                start_to_close_timeout=LONGEST_DRIVE,
                heartbeat_timeout=HEARTBEAT_TIMEOUT,
                retry_policy=RetryPolicy(timedelta(milliseconds=200), 1.5, maximum_attempts=ATTEMPTS),
            )
            self.woken = self.woken or handed_back


class Temporal:
    """`queue` ends in the store's own id, so that the workers of two stores can share a namespace."""

    def __init__(self, client: Client, store: PostgresStore, store_id: str) -> None:
        self.client, self.store, self._store_id = client, store, store_id
        self.queue = f"{os.environ.get('EDGEWISE_QUEUE') or 'edgewise'}-{store_id}"

    @classmethod
    async def connect(cls, store: Store, address: str) -> "Temporal":
        if not isinstance(store, PostgresStore):
            raise UsageError("Workers share their runs through Postgres. Set EDGEWISE_STORE to a postgresql:// URL.")
        [(store_id,)] = await store.database.query("SELECT left(id::text, 8) FROM edgewise_store")
        try:
            # The namespace, the API key and TLS come from Temporal's own variables.
            settings = ClientConfig.load_client_connect_config(disable_file=True)
            settings["target_host"] = address
            return cls(await Client.connect(**settings), store, store_id)
        except (RuntimeError, ValueError, OSError) as error:
            raise StoreError(
                f"Cannot connect to Temporal at {address}: {error}. Check EDGEWISE_TEMPORAL, which is HOST:PORT. "
                "`edgewise cluster` starts one for development."
            ) from None

    async def signal(self, id: str) -> None:
        """Start the run's workflow, or have the open one look at the journal again. Raises `RPCError`."""
        await self.client.start_workflow(
            RunWorkflow.run,
            id,
            id=f"{self._store_id}:{id}",
            task_queue=self.queue,
            start_signal="wake",
            task_timeout=timedelta(seconds=3),  # for which a frozen worker can sit on a task
            rpc_timeout=timedelta(seconds=5),
        )
