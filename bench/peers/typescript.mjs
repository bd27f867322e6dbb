// Serves echo with the TypeScript SDK, over HTTP with -http and else over stdio.
import { createServer } from 'node:http';
import { toNodeHandler } from '@modelcontextprotocol/node';
import { createMcpHandler, McpServer } from '@modelcontextprotocol/server';
import { serveStdio } from '@modelcontextprotocol/server/stdio';
import { z } from 'zod';

const inputSchema = z.object({ text: z.string() });

function newServer() {
  const server = new McpServer({ name: 'bench', version: '1.0.0' });
  server.registerTool('echo', { inputSchema }, ({ text }) => ({ content: [{ type: 'text', text }] }));
  return server;
}

if (process.argv.includes('-http')) {
  const http = createServer(toNodeHandler(createMcpHandler(newServer, { responseMode: 'json', logger: { warn() {} } })));
  http.listen(0, '127.0.0.1', () => console.log(`127.0.0.1:${http.address().port}`));
} else {
  serveStdio(newServer);
}
