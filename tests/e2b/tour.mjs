// What a program does with E2B's JavaScript SDK. The argument is the package's name.
import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { createRequire } from 'node:module'

const { Sandbox, CommandExitError, TimeoutError } = createRequire(`${process.cwd()}/`)(process.argv[2])

const sandbox = await Sandbox.create({ envs: { A: 'one' }, metadata: { 'a b': 'c&d' } })
assert.equal((await sandbox.commands.run('echo $USER $PWD $A')).stdout, 'user /home/user one\n')
await assert.rejects(sandbox.commands.run('exit 3'), (error) => error instanceof CommandExitError && error.exitCode === 3)
await assert.rejects(sandbox.commands.run('sleep 60', { timeoutMs: 1000 }), TimeoutError)
const reader = await sandbox.commands.run('wc -c', { background: true, stdin: true })
await sandbox.commands.sendStdin(reader.pid, 'four')
await sandbox.commands.closeStdin(reader.pid)
assert.equal((await reader.wait()).stdout, '4\n')

const content = randomBytes(700_000)
await sandbox.files.makeDir('d')
let saw
const seen = new Promise((resolve) => (saw = resolve))
const watch = await sandbox.files.watchDir('d', (event) => event.type === 'write' && saw(event.name))
await sandbox.files.write('d/packed', new Blob([content]), { gzip: true, metadata: { by: 'me' } })
assert.equal(await seen, 'packed')
await watch.stop()
await sandbox.files.write([{ path: 'd/a "b"', data: 'x' }, { path: 'd/c', data: 'y' }])
assert.deepEqual((await sandbox.files.list('d')).map((entry) => [entry.name, entry.metadata?.by]), [
  ['a "b"', undefined],
  ['c', undefined],
  ['packed', 'me'],
])
const form = new FormData()
form.append('file', new Blob(['by URL']), 'ignored')
assert.equal((await fetch(await sandbox.uploadUrl('d/c'), { method: 'POST', body: form })).status, 200)

const [child] = await sandbox.fork()
assert.deepEqual(Buffer.from(await child.files.read('d/packed', { format: 'bytes' })), content)
assert.equal(await child.files.read('d/c'), 'by URL')
const found = await Sandbox.list({ query: { metadata: { 'a b': 'c&d' } } }).nextItems()
assert.deepEqual(found.map((info) => info.sandboxId), [child.sandboxId, sandbox.sandboxId])
await child.kill()

const sleeper = await sandbox.commands.run('sleep 100', { background: true })
const ended = assert.rejects(sleeper.wait(), TimeoutError)
await sandbox.kill()
await ended
assert.equal(await sandbox.isRunning(), false)
console.log('done')
